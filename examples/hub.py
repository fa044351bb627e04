"""Files from the Hugging Face hub."""

import logging
import warnings

from tqdm import tqdm

from tinytrt.runtime import progress

with warnings.catch_warnings():  # In a notebook the client asks for widgets, which go unused here.
    warnings.filterwarnings("ignore", "IProgress not found")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import are_progress_bars_disabled


class Bar(tqdm):
    """A download bar that appears like the compiler's status line, and is cleared when done."""

    def __init__(self, **options):
        file = progress.screen()
        hidden = file is None or are_progress_bars_disabled()
        ours = {"file": file, "disable": hidden, "delay": progress.DELAY, "leave": False}
        super().__init__(**options | ours)


class DownloadError(Exception):
    """Its message is one line, ready to print."""


def download(repository, filename):
    """The path of a cached copy."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # It would log every retry.
    try:
        return hf_hub_download(repository, filename, tqdm_class=Bar)
    except Exception as error:  # The hub's client lets its HTTP library's own errors through.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise DownloadError(f"Could not download {repository}/{filename}: {cause}") from error
