"""Turns Matplotlib figures into files, in which a user's names stay plain text."""

import io

from matplotlib.figure import Figure


def escape_for_plot(text: str) -> str:
    """Escape dollar signs, between which Matplotlib would read a name as a formula."""
    return text.replace("$", r"\$")


def render_png(figure: Figure) -> bytes:
    """Return a Matplotlib figure as the contents of a PNG file."""
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    return picture.getvalue()
