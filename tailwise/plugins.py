"""What a plug-in is written with. docs/plugins.md is the reference."""

from tailwise.recmodels.backbones.encoder import Encoder
from tailwise.recmodels.batching.batches import Batch
from tailwise.recmodels.batching.layout import Layout
from tailwise.recmodels.data.dataset import Popularity
from tailwise.recmodels.debiasing.heads.base import Head
from tailwise.recmodels.debiasing.heads.plain import Plain
from tailwise.recmodels.policy.rerankers.penalty import with_costs
from tailwise.recmodels.ranking.ranker import Ranker
from tailwise.recmodels.settings.entries import Backbone, Loss, Method, Reranker, Solver, Span
from tailwise.recmodels.settings.model import ModelSettings
from tailwise.recmodels.settings.sections import Section, bounded
from tailwise.recmodels.settings.simple import SimpleSettings
from tailwise.recmodels.sources.history import History
from tailwise.recmodels.sources.simple import SimpleBackbone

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
