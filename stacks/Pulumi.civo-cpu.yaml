config:
  inferstack:civo.cluster: kubeflow-demo
  # Uses that cluster if it exists, and makes it if not. The preview says which.
  inferstack:civo.create: auto
  # A cluster that the stack makes gets a URL on the internet, behind TLS and the key.
  inferstack:civo.expose.public: auto
  inferstack:civo.namespace: kubeflow-user-example-com
  inferstack:civo.region: LON1
  inferstack:hardware: g4s.kube.large
  inferstack:model: bartowski/Llama-3.2-1B-Instruct-GGUF:Q4_K_M
  inferstack:name: llama3
  inferstack:target: civo
