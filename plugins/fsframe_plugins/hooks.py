"""Register the bundled components under their names."""

from fsframe import Selector, SelectorBackend, hookimpl
from fsframe_plugins import importance, redundancy, shadows, stopping


@hookimpl
def fsframe_shadow_generators() -> dict[str, type]:
    return {
        "shuffle": shadows.Shuffle,
        "knockoffs": shadows.GaussianKnockoffs,
        "permute_rows": shadows.PermuteRows,
        "rae": shadows.Rae,
        "conditional_permutation": shadows.ConditionalPermutation,
    }


@hookimpl
def fsframe_importance_backends() -> dict[str, type]:
    return {
        "screen": importance.Screen,
        "counts": importance.Counts,
        "spike_slab": importance.SpikeSlab,
        "forest": importance.Forest,
        "estimator": importance.Estimator,
        "weighted_noise": importance.WeightedNoise,
        "lightgbm": importance.LightGBM,
        "xgboost": importance.XGBoost,
        "vip": importance.Vip,
        "shap": importance.Shap,
        "greedy": importance.Greedy,
        "relieff": importance.ReliefF,
        "relief": importance.Relief,
        "clearness": importance.Clearness,
        "lasso": importance.Lasso,
        "elastic_net": importance.ElasticNet,
        "booster": importance.Booster,
        "neighbours": importance.Neighbours,
        "blend": importance.Blend,
        "halving": importance.Halving,
        "selector": SelectorBackend,
        "mic": importance.MicWithLabel,
        "su": importance.SuWithLabel,
    }


@hookimpl
def fsframe_redundancy_filters() -> dict[str, type]:
    return {
        "markov_blanket": redundancy.MarkovBlanket,
        "fcbf": redundancy.Fcbf,
        "quality": redundancy.Quality,
        "drift": redundancy.Drift,
        "correlation": redundancy.Correlation,
        "vif": redundancy.Vif,
        "chain": redundancy.Chain,
        "vote": redundancy.Vote,
        "selector": Selector,
    }


@hookimpl
def fsframe_stopping_rules() -> dict[str, type]:
    return {
        "tournament": stopping.Tournament,
        "benjamini_hochberg": stopping.BenjaminiHochberg,
        "target_decoy": stopping.TargetDecoy,
        "credible_sets": stopping.CredibleSets,
        "boruta": stopping.Boruta,
        "keep_all": stopping.KeepAll,
        "top_k": stopping.TopK,
        "top_share": stopping.TopShare,
        "best_prefix": stopping.BestPrefix,
        "merit_fall": stopping.MeritFall,
        "merit_forward": stopping.MeritForward,
        "best_first": stopping.BestFirst,
        "group_search": stopping.GroupSearch,
        "enough_information": stopping.EnoughInformation,
        "abb": stopping.Abb,
        "ifn": stopping.Ifn,
        "igis": stopping.Igis,
        "prune": stopping.Prune,
        "best_size": stopping.BestSize,
        "sequential": stopping.Sequential,
        "stability_selection": stopping.StabilitySelection,
        "knockoff_plus": stopping.KnockoffPlus,
        "best_shadow": stopping.BestShadow,
        "sample_overlap": stopping.SampleOverlap,
        "backward_accuracy": stopping.BackwardAccuracy,
    }
