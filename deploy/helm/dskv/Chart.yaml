apiVersion: v2
name: dskv
description: A Dask cluster for dskv, over TLS, run by the Dask operator
type: application
version: 0.1.0
appVersion: "0.1.0"
