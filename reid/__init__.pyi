from .evaluation.evaluate import evaluate as evaluate
from .evaluation.metrics import Scores as Scores
from .evaluation.metrics import score as score
from .gallery.gallery import Gallery as Gallery
from .models.embedder import Embedder as Embedder
from .ranking.api import distances as distances
from .ranking.api import rank as rank
from .training.frozen import fit_anfi as fit_anfi
