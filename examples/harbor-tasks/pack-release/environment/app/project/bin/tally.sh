#!/bin/sh
exec grep -c . "$@"
