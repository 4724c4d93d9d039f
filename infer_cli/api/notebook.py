"""Show progress in a Jupyter notebook."""

import html
import sys
from collections.abc import Callable


def progress_bar() -> Callable[[str, float, float, str], object]:
    """Anywhere else, it shows nothing."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if not hasattr(shell, "kernel"):
        return lambda *_: None
    from IPython.display import display

    handle = display({"text/plain": ""}, raw=True, display_id=True)

    def show(label: str, done: float, total: float, detail: str) -> None:
        text = f"{label}: {detail}"
        bar = f'<progress value="{done}" max="{total or 1}"></progress> {html.escape(text)}'
        handle.update({"text/plain": text, "text/html": bar}, raw=True)

    return show
