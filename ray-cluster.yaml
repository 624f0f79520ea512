# One head and up to four GPU workers on AWS. It passes Ray's schema; no cloud has run it.
# docs/clusters.md lists what to fill in first: each value marked REPLACE.
cluster_name: reid
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true  # reach it through a VPN or a bastion

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 4}
    node_config:
      InstanceType: m6i.xlarge
      <<: &machine
        ImageId: ami-REPLACE  # Ubuntu with NVIDIA drivers, Python 3.11 or later, and nfs-common
        SubnetIds: [subnet-REPLACE]  # a private one
        SecurityGroupIds: [sg-REPLACE]  # without one, Ray opens SSH to the world
        BlockDeviceMappings:
          - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
  gpu:
    min_workers: 1  # training sizes itself by the GPUs that are up when it starts
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6e.2xlarge
      <<: *machine

file_mounts:
  ~/reid-source: .
  ~/.ray/auth_token: ~/.ray/auth_token  # from `ray get-auth-token --generate`
rsync_exclude: [.git, .venv, runs]

setup_commands:
  - python3 -m venv ~/venv && ~/venv/bin/pip install ~/reid-source boto3
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=$HOME/venv/bin:$PATH' >> ~/.bashrc
  - sudo mkdir -p /mnt/shared && (mountpoint -q /mnt/shared || sudo mount -t nfs4 REPLACE:/ /mnt/shared)

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
