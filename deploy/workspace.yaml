# The webserver and the daemon share one code server, so that a reload reaches both.
load_from:
  - grpc_server:
      location_name: meterlake
      host: 127.0.0.1
      port: 4000
