#!/bin/sh
cd /app && tar -czf tally-1.0.tar.gz --exclude=project/scratch --exclude='*.bak' --transform='s/^project/tally-1.0/' project
