#!/bin/sh
sed -i '/^\[database\]/,/^\[cache\]/ s/^timeout = 30$/timeout = 120/' /app/service.ini
