"""Taking turns at a gallery within one process: many readers together, or one thread alone."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Condition, RLock

from reid.gallery.store import Store


class Turns:
    """Readers that overlap share one transaction, so they all see the store as one state.

    A writer, of this process or another, waits only for the readers that have already begun.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._gate = RLock()
        self._counting = Condition()
        self._readers = 0
        self._transaction = ExitStack()
        self._version = 0

    @contextmanager
    def shared(self) -> Iterator[int]:
        """Yields what `Store.transaction` does. Take no other turn within this one."""
        with self._gate, self._counting:
            if self._readers and self._store.is_being_written():
                self._counting.wait_for(lambda: not self._readers)
            if not self._readers:
                self._version = self._transaction.enter_context(self._store.transaction(False))
            self._readers += 1
        try:
            with self._store.translated():
                yield self._version
        finally:
            with self._counting:
                self._readers -= 1
                if not self._readers:
                    self._counting.notify_all()
                    self._transaction.close()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._gate:
            with self._counting:
                self._counting.wait_for(lambda: not self._readers)
            yield
