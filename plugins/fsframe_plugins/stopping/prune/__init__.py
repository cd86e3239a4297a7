"""The rule `prune`. Start at `rule.py`: it scores the subsets that `search.py` finds."""

from fsframe_plugins.stopping.prune.custom import SurrogateModel
from fsframe_plugins.stopping.prune.rule import Prune

__all__ = ["Prune", "SurrogateModel"]
