# Worker processes on this machine, with the dashboard at a fixed port.
kind: local
workers: 2
threads: 1
dashboard: 127.0.0.1:8787
