commands: {}
