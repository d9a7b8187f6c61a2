"""One node, whose programs are in the folder of the first argument, with the image saved beside them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.containers.images import IMAGE
from tests.platforms.site import WALK, Site, documented

HERE, TOOLS, ADDRESS = Path.cwd(), Path(sys.argv[1]), "10.99.0.1"
API_SERVER = f"https://{ADDRESS}:6443"
FILES = {
    "tokens.csv": "test,admin,1,system:masters",
    "containerd.toml": f"""version = 2
        root = "{HERE}/containerd"
        [plugins."io.containerd.grpc.v1.cri"]
        disable_cgroup = true
        disable_apparmor = true
        disable_hugetlb_controller = true
        restrict_oom_score_adj = true
        sandbox_image = "localhost/rlspark-test-pause:latest"
        cni = {{ bin_dir = "{TOOLS}/usr/lib/cni", conf_dir = "{HERE}/cni" }}""",
    "cni/pods.conflist": {
        "cniVersion": "1.0.0",
        "name": "pods",
        "plugins": [
            {
                "type": "bridge",
                "isGateway": True,
                "ipam": {"type": "host-local", "subnet": "10.99.1.0/24", "routes": [{"dst": "0.0.0.0/0"}]},
            }
        ],
    },
    "kubeconfig": {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [
            {"name": "test", "cluster": {"server": API_SERVER, "certificate-authority": f"{HERE}/apiserver.crt"}}
        ],
        "users": [{"name": "test", "user": {"token": "test"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    },
    "kubelet.json": {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "featureGates": {"KubeletInUserNamespace": True},
        "enforceNodeAllocatable": [],
        "evictionHard": {"imagefs.available": "0%", "nodefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
        "resolvConf": "",
        **dict.fromkeys(
            ["cgroupsPerQOS", "makeIPTablesUtilChains", "localStorageCapacityIsolation", "failSwapOn"], False
        ),
    },
    "volume.json": {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": "runs"},
        "spec": {
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": f"{HERE}/runs"},
        },
    },
}
DAEMONS = {
    "etcd": "--data-dir etcd --unsafe-no-fsync",
    "kube-apiserver": f"--etcd-servers=http://127.0.0.1:2379 --advertise-address={ADDRESS} --cert-dir=. "
    "--token-auth-file=tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.99.2.0/24 "
    "--service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key "
    "--service-account-issuer=test --endpoint-reconciler-type=none "
    "--feature-gates=WatchList=false",  # which needs a later etcd than conda-forge's
    "containerd": "--config containerd.toml",
}
CLIENTS = {
    "kube-scheduler": "--leader-elect=false",
    "kube-controller-manager": "--leader-elect=false --root-ca-file=apiserver.crt",
    "kubelet": f"--config kubelet.json --node-ip {ADDRESS} --root-dir {HERE}/kubelet",
}


def succeeds(command):
    return subprocess.run(command, shell=True, capture_output=True).returncode == 0


# This cluster has no DNS, and as few cores as the machine.
site = Site(
    **{"spark.kubernetes.driver.master": API_SERVER, "spark.kubernetes.executor.useDriverPodIP": "true"},
    **{f"spark.kubernetes.{role}.request.cores": "100m" for role in ("driver", "executor")},
)
os.environ.update(KUBECONFIG=f"{HERE}/kubeconfig", API_SERVER=API_SERVER, IMAGE=IMAGE)
os.environ["PATH"] += f":{TOOLS}/bin:{TOOLS}/usr/bin:{TOOLS}/usr/sbin"
for file, content in FILES.items():
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(content if isinstance(content, str) else json.dumps(content))
mounts = "for folder in /run /var/lib /var/log; do mount -t tmpfs none $folder; done; mount --make-rshared /"
site.run("setup", f"{mounts}; ip address add {ADDRESS}/32 dev lo; openssl genrsa -out accounts.key; mkdir -m 777 runs")
for name, flags in DAEMONS.items():
    site.start(name, f"exec {name} {flags}")
site.wait_for(lambda: succeeds("kubectl get --raw /readyz && ctr version"))
site.run("images", f"ctr -n k8s.io images import {TOOLS}/images.tar")
for name, flags in CLIENTS.items():
    site.start(name, f"exec {name} --kubeconfig kubeconfig {flags}")
site.wait_for(lambda: succeeds("kubectl apply -f volume.json && kubectl wait node/localhost --for=condition=Ready"))

[training] = documented("Kubernetes")
site.start("docs", training)
try:
    site.kill_an_executor_in_mid_run(Path("runs/cartpole/metrics.csv").exists, Path("runs/cartpole/curve.png").exists)
    assert "exit code: 0" in site.finish("docs")
    shutil.copy(WALK, "runs")  # the volume, which only the driver's pod has
    submit = training.partition("local:///")[0]
    assert "exit code: 0" in site.run("walk", f"{submit} local:///runs/walk.py /runs/robot /runs/walk")
finally:
    subprocess.run("cp -r /var/log/pods .; kubectl -n rlspark get events; tail -n 30 pods/*/*/*.log", shell=True)
shutil.copy("runs/cartpole/policy.npz", "policy.npz")
