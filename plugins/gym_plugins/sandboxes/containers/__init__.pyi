from .container import EMPTY_FOLDERS as EMPTY_FOLDERS
from .entrypoint import Entrypoint as Entrypoint
from .images import REFERENCE as REFERENCE, folder_digest as folder_digest
