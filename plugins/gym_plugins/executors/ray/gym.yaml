executors:
  ray:
    target: gym_plugins.executors.ray.executor:Ray
    description: Workers on the nodes of a Ray cluster, or on a local Ray that lasts as long as the run
    extra: ray
    tags: [cluster]
    license: Apache-2.0
