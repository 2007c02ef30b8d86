from . import privileged as privileged
from .child import Child as Child, base_environment as base_environment
from .dockerfile import (
    DEFAULT_WORKDIR as DEFAULT_WORKDIR,
    Contents as Contents,
    apply_instruction as apply_instruction,
    expand_variables as expand_variables,
    read_instructions as read_instructions,
)
from .folders import absolute_path as absolute_path, folder_entries as folder_entries, resolve_inside as resolve_inside
from .kernel import seccomp_filter as seccomp_filter
from .meter import Meter as Meter, MeteredWorkspace as MeteredWorkspace
from .namespaces import in_memory as in_memory
from .network import Outbound as Outbound, find_slirp4netns as find_slirp4netns
from .program_files import (
    holds_private_folders as holds_private_folders,
    in_every_sandbox as in_every_sandbox,
    is_private as is_private,
)
from .programs import (
    SandboxedProgram as SandboxedProgram,
    SandboxOptions as SandboxOptions,
    SandboxSwitch as SandboxSwitch,
    is_refusal as is_refusal,
    may_be_sandbox_error as may_be_sandbox_error,
)
