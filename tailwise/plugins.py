"""What a plug-in is written with. docs/plugins.md is the reference."""

from tailwise.recmodels.backbones.encoder import Encoder
from tailwise.recmodels.data.batches import Batch
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.data.layout import Layout
from tailwise.recmodels.entries import Backbone, Loss, Method, Reranker, Solver, Span
from tailwise.recmodels.evaluation.ranker import Ranker
from tailwise.recmodels.heads.base import Head
from tailwise.recmodels.heads.plain import Plain
from tailwise.recmodels.rerankers.penalty import with_costs
from tailwise.recmodels.sections import Section, bounded
from tailwise.recmodels.settings import ModelSettings
from tailwise.recmodels.simple.base import SimpleBackbone
from tailwise.recmodels.simple.history import History
from tailwise.recmodels.simple_settings import SimpleSettings

__all__ = [
    "Backbone",
    "Batch",
    "Encoder",
    "Head",
    "History",
    "Layout",
    "Loss",
    "Method",
    "ModelSettings",
    "Plain",
    "Popularity",
    "Ranker",
    "Reranker",
    "Section",
    "SimpleBackbone",
    "SimpleSettings",
    "Solver",
    "Span",
    "bounded",
    "with_costs",
]
