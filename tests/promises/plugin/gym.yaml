api_version: 1
environments:
  echo: {target: "echo:Echo", description: Repeat a word, data: tasks.jsonl}
benchmarks:
  echoes:
    environment: echo
    description: The same words, from a source
    source: {url: "https://example.invalid/tasks.jsonl", sha256: b03e9d7c585db32a73b750a4d62f79f8c31e50e78fd9fbd07829d02154556b66}
model_types:
  parrot: {target: "echo:Parrot", description: Repeats the question}
storages:
  shelf: {target: "echo:Shelf", description: Holds the tasks}
exporters:
  counter: {target: "echo:Counter", description: Counts the rollouts}
