# An autoscaling GPU cluster on AWS: a small on-demand head for the driver, and up to 16 spot GPUs.
# Start it from the root of the checkout with `ray up ray_config.yaml`. docs/cluster.md has the IAM profiles to create
# first. This file passes Ray's validation, but it has never been launched on AWS.
cluster_name: deyo
max_workers: 16
upscaling_speed: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  # With no `security_group` here, Ray opens SSH to the world and nothing else.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # No stream runs beside the driver.
    max_workers: 0
    node_config:
      InstanceType: m6i.xlarge
      # Ray's default image is Ubuntu 18.04, too old for PyTorch.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: deyo-head}
      BlockDeviceMappings: &disk  # The run folders on the head, the shard cache on a worker.
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3}
  gpu:
    resources: {CPU: 8, GPU: 1}
    min_workers: 0
    max_workers: 16
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: deyo-worker}
      BlockDeviceMappings: *disk

# Every node installs the same code, from this checkout.
file_mounts:
  ~/checkout/deyo: deyo
  ~/checkout/pipeline: pipeline
  ~/checkout/cluster: cluster
  ~/checkout/deyo_command.py: deyo_command.py
  ~/checkout/pyproject.toml: pyproject.toml
  ~/checkout/README.md: README.md
rsync_exclude: ["**/__pycache__"]

# Each list below is given even where it is empty: Ray's defaults install a nightly and expose the dashboard.
initialization_commands: []
setup_commands:
  - cloud-init status --wait || true
  - sudo apt-get update -q && sudo apt-get install -qy -o DPkg::Lock::Timeout=600 python3-venv
  - python3 -m venv ~/venv
  - grep -q venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc
  # A spot node may join days after the head. These pins give it the same libraries, and so the same predictions.
  - >-
    ~/venv/bin/pip install -q 'ray[default]==2.61.0' torch==2.14.1 torchvision==0.29.1 timm==1.0.32 numpy==2.4.6
    pillow==13.0.0 pyarrow==26.0.1 pydantic==2.14.4 safetensors==0.8.0 boto3 "$HOME/checkout[s3]"
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  # `ray job stop` waits 3 s by default, which is too short for the streams to save.
  - >-
    ulimit -n 65536; RAY_JOB_STOP_WAIT_TIME_S=30 ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
