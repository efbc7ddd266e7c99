# Joins the chart's DaskCluster from outside, through kubectl port-forward.
kind: kubernetes
name: dskv                  # the Helm release
namespace: speech
work_dir: s3://BUCKET/work  # this machine and the pods must both reach it
extra_workers: 8            # added for this run, and removed afterwards
