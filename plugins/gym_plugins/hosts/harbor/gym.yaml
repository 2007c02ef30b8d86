task_sources:
  harbor:
    target: gym_plugins.hosts.harbor.source:Folders
    description: A Harbor task folder, a folder of them, a pulled dataset's name, or harbor:NAME[@VERSION]
    tags: [harbor, terminal-bench]
    license: Apache-2.0
environments:
  harbor:
    target: gym_plugins.hosts.harbor.environment:Harbor
    needs: [sandbox, a folder of Harbor tasks]
    description: A shell and an editor in a Harbor task's machine, graded by its tests; run it as gym eval run FOLDER
    domain: agent
    tags: [multi-step, tools, shell, sandbox, terminal-bench]
    license: Apache-2.0
commands:
  dataset init:
    target: gym_plugins.hosts.harbor.scaffold:init
    description: Start a dataset of Harbor tasks, with one that works.
    example: gym dataset init demo
    flags:
      NAME: The new folder.
      --root DIR: "Where to make it. Default: here."
      --image IMAGE: "The base of the Dockerfile. Default: python:3.12-slim."
      --parameterized: Write a template, rows that fill it in, and a Python verifier.
  dataset pull:
    target: gym_plugins.hosts.harbor.pull:pull
    description: Fetch Harbor tasks into environments/harbor/, pinned to a commit. Nothing is run.
    example: gym dataset pull harbor:terminal-bench@2.0
    flags:
      TARGET: harbor:NAME[@VERSION], a git repository as URL[#REF[:FOLDER]], or a dataset that names its source.
      --registry FILE|URL: "The registry.json for harbor:NAME. Default: GYM_HARBOR_REGISTRY, or Harbor's own."
      --name NAME: "The folder under environments/harbor/. Default: the dataset's name."
      --overwrite: Replace an earlier pull, with any changes made to it.
  dataset publish:
    target: gym_plugins.hosts.harbor.publish:publish
    description: Write a dataset as plain Harbor task folders. Nothing is uploaded.
    example: gym dataset publish --harbor demo --output published
    flags:
      --harbor TARGET: The dataset.
      -o --output DIR: A new folder, which appears only if every task passes.
