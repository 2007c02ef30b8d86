sandboxes:
  bubblewrap:
    target: gym_plugins.sandboxes.bubblewrap.sandbox:Bubblewrap
    programs: [bwrap]
    description: Linux namespaces with no network and no host files, and limits on time, memory, processes and disk
    tags: [linux, default]
    license: Apache-2.0
  local:
    target: gym_plugins.sandboxes.bubblewrap.local:Local
    description: No isolation at all; the model's code runs on this machine with your rights
    tags: [unsafe]
    license: Apache-2.0
