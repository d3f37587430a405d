#!/bin/sh
# Runs each line from a terminal as a command, then writes a record separator and its status.
stty -echo -onlcr noflsh
trap : INT  # Ctrl-C ends only the command.
printf '\0360\n'
while :; do
    read -r command || continue
    sh -c "$command"
    printf '\036%d\n' $?
done
