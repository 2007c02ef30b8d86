from tests.storages.fixtures import *  # noqa: F403
