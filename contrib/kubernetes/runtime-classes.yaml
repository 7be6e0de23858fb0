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
