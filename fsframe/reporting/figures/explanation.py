"""The figure of `explain`."""

from typing import Any

from matplotlib.axes import Axes

from fsframe.reporting.figures import style


def explanation(values: Any, ax: Axes | None = None, *, most: int = 15) -> Axes:
    """Plot the SHAP summary of `fsframe.explain`: a dot for each row and column.

    Parameters
    ----------
    values
        What `explain` returned.
    ax
        Where to draw; by default in a new figure.
    most
        The maximum number of columns to show.

    Returns
    -------
    Axes
        The axes that were drawn on.
    """
    import shap

    ax = ax or style.create_axes()
    shap.plots.beeswarm(values, most, ax=ax, show=False, plot_size=None, color="cividis")
    labels = [style.truncate_label(label.get_text()) for label in ax.get_yticklabels()]
    ax.set_yticks(ax.get_yticks(), labels, parse_math=False)
    if isinstance(values.output_names, str):
        ax.set_xlabel(f"SHAP value: effect on the {values.output_names}", parse_math=False)
    return ax
