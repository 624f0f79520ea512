# The search service on a cluster: `serve deploy serve.yaml`, on the head, which has the gallery.
proxy_location: HeadOnly
http_options:
  host: 127.0.0.1  # Serve's own default is every interface; put a TLS proxy in front instead
  port: 8000
logging_config:
  enable_access_log: false  # a path may hold an id or a name
  log_level: WARNING
applications:
  - name: reid
    import_path: distributed.serve.deployments:build
    args:
      gallery: /data/gallery
      shards: 2
