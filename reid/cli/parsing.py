"""A Typer whose verbs refuse a repeated flag, where Typer's own would keep the last value."""

from typing import Any

import typer
from typer.core import TyperCommand


class _Verb(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            repeatable = option.multiple or getattr(option, "is_flag", False)
            if given.count(option) > 1 and not repeatable:
                ctx.fail(f"{option.opts[0]} takes one value. Run the command once for each.")
        return super().parse_args(ctx, args)


class App(typer.Typer):
    def command(self, *arguments: Any, **options: Any) -> Any:
        return super().command(*arguments, cls=_Verb, **options)
