from .trainers import (
    HEAD_SERVER_KEY_NAME as HEAD_SERVER_KEY_NAME,
    BaseServerConfig as BaseServerConfig,
    GlobalConfigDictParserConfig as GlobalConfigDictParserConfig,
    RolloutCollectionHelper as RolloutCollectionHelper,
    RunHelper as RunHelper,
)
