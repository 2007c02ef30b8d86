from .trainers import HEAD_SERVER_KEY_NAME as HEAD_SERVER_KEY_NAME
from .trainers import BaseServerConfig as BaseServerConfig
from .trainers import GlobalConfigDictParserConfig as GlobalConfigDictParserConfig
from .trainers import RolloutCollectionHelper as RolloutCollectionHelper
from .trainers import RunHelper as RunHelper
