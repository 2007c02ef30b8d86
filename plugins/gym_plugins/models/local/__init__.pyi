from .borrowed import BorrowedModel as BorrowedModel
from .checkpoint import Checkpoint as Checkpoint, training_checkpoint as training_checkpoint
from .model import Local as Local
from .options import Options as Options
from .parameters import ParameterReader as ParameterReader, from_metadata as from_metadata
from .prompt import PromptEncoder as PromptEncoder
from .reply import Decoder as Decoder, hidden_tokens as hidden_tokens
from .thread import ModelThread as ModelThread
