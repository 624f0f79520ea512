# One head and up to four GPU workers on AWS. It passes Ray's schema; no cloud has run it.
# docs/clusters.md lists what to fill in first: each value marked REPLACE.
cluster_name: reid
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true  # reach it through a VPN or a bastion
  cache_stopped_nodes: false  # a stopped machine would keep its disk, with pictures of people

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 8}
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: REPLACE}  # may start and stop the workers, and use the bucket
      <<: &machine
        ImageId: ami-REPLACE  # Ubuntu with NVIDIA drivers and Python 3.14
        SubnetIds: [subnet-REPLACE]  # a private one
        SecurityGroupIds: [sg-REPLACE]  # without one, Ray opens SSH to the world
        BlockDeviceMappings:
          - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
  gpu:
    min_workers: 1  # workers=N asks for more, and they join the run
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6e.2xlarge
      <<: *machine

file_mounts:
  ~/dist: dist  # from `pip wheel --no-deps --wheel-dir dist .`
  ~/constraints.txt: constraints.txt
  ~/serve.yaml: serve.yaml

setup_commands:
  - python3.14 -m venv ~/venv
  - ~/venv/bin/pip install --constraint ~/constraints.txt ~/dist/reid-*.whl boto3
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=$HOME/venv/bin:$PATH' >> ~/.bashrc

# Data and runs are in S3, which only the head uses. Studies and galleries are on its own disk.
head_setup_commands:
  - sudo install -d -o ubuntu -m 700 /data

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_worker_niceness=0 ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_worker_niceness=0 ray start --address=$RAY_HEAD_IP:6379
