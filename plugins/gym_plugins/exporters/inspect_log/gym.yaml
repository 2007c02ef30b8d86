exporters:
  inspect:
    target: gym_plugins.exporters.inspect_log.exporter:InspectLog
    description: An Inspect evaluation log, for inspect view and read_eval_log
    tags: [inspect-ai, log]
    license: Apache-2.0
