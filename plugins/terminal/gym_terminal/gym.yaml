environments: {}
