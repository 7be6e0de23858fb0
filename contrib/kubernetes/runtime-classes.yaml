# The handlers are those that `stockade setup containerd` or `stockade setup cri-o` defines.
---
# A drop-in for runc. Pods opt in to each protection by annotation. Reads /etc/stockade/config.json.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: stockade
handler: stockade
---
# Applies the floor in /etc/stockade/strict.json to every pod, whatever the pod says.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: stockade-strict
handler: stockade-strict
---
# Runs each container in a micro-VM, by the floor in /etc/stockade/vm.json. The overhead is what the
# guest's kernel, QEMU and virtiofsd need beyond a container's limit of up to 1.5 GiB.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: stockade-vm
handler: stockade-vm
overhead:
  podFixed:
    cpu: 100m
    memory: 256Mi
