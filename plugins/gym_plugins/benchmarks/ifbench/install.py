"""Getting IFBench's checkers, and the data of NLTK's that they read, into the cache."""

import contextlib
import hashlib
import io
import logging
import zipfile
from pathlib import Path

import httpx

from gym_core import GymError, cache_folder, cached_venv, scratch_folder

log = logging.getLogger(__name__)

PACKAGE = "ifbench @ git+https://github.com/allenai/IFBench@db69a6f05689830b0068b8f1529ebcfd2f3b164c"
NLTK_URL = "https://raw.githubusercontent.com/nltk/nltk_data/550b6625bcef1f2abff2ff770a5a0d272c9c6b2a/packages"
NLTK_PACKAGES = {
    "tokenizers/punkt_tab": "e57f64187974277726a3417ca6f181ec5403676c717672eef6a748a7b20e0106",
    "taggers/averaged_perceptron_tagger_eng": "6025f530624335c67d6547d44757b357b4e79bae030a0383e9887a92c1718f0b",
    "corpora/stopwords": "48c0e52d8b52546e827f53761fb30300c0ab94f70660d28bd65ba0a86270946b",
}
"""The SHA-256 of each package's zip file. NLTK's own downloader takes the newest, and its stop words have changed."""


def checkers_python() -> Path:
    requirements = Path(__file__).with_name("requirements.txt").read_text(encoding="utf-8").splitlines()
    try:
        return cached_venv(cache_folder(), [PACKAGE, *requirements])
    except GymError as error:
        raise GymError(
            f"IFBench's checkers cannot be installed. {error}\nInstall them into a venv with: pip install '{PACKAGE}' "
            "'setuptools<81'. Then name its Python with +environment_options.python=PATH."
        ) from None


def nltk_folder(given: Path | None) -> Path:
    """Return the given folder of NLTK's data, or else one in the cache, whose missing packages are downloaded."""
    if given:
        return given.absolute()
    folder = cache_folder() / "benchmarks" / "ifbench-nltk_data-550b6625"
    for name, checksum in NLTK_PACKAGES.items():
        if not (target := folder / name).is_dir():
            archive = _download(f"{NLTK_URL}/{name}.zip", checksum)
            target.parent.mkdir(parents=True, exist_ok=True)
            with scratch_folder(folder) as scratch:
                zipfile.ZipFile(io.BytesIO(archive)).extractall(scratch)
                with contextlib.suppress(OSError):  # Another process may have been first.
                    (scratch / target.name).rename(target)
    return folder


def _download(url: str, checksum: str) -> bytes:
    log.info("Downloading %s", url)
    try:
        content = httpx.get(url, follow_redirects=True, timeout=60).raise_for_status().content
    except httpx.HTTPError as error:
        problem = str(error).partition("\n")[0] or type(error).__name__
    else:
        if hashlib.sha256(content).hexdigest() == checksum:
            return content
        problem = f"its SHA-256 is not {checksum}"
    names = " ".join(Path(name).name for name in NLTK_PACKAGES)
    raise GymError(
        f"Cannot download {url} ({problem}). Try again, or run this elsewhere: python -m nltk.downloader -d FOLDER "
        f"{names}. Then name the folder with +environment_options.nltk_data=FOLDER."
    )
