# Builds both images and the Flex Template. `terraform output -raw build_command` says how.
#   _REPOSITORY  the Docker repository     _TEMPLATES  a gs:// folder
#   _RELEASE     the images' tag and the template's name
#   _MORE_VAES   further families or models   _HUB_TOKEN  a Secret Manager secret, for gated ones
steps:
  - id: token
    name: gcr.io/google.com/cloudsdktool/cloud-sdk:slim
    entrypoint: sh
    args:
      - -c
      - >-
        if [ -n "${_HUB_TOKEN}" ];
        then gcloud secrets versions access latest --secret="${_HUB_TOKEN}"; fi > /secrets/hub_token
    volumes: [{name: secrets, path: /secrets}]
  - id: launcher
    name: gcr.io/cloud-builders/docker
    args:
      - build
      - --file=infra/Dockerfile
      - --target=launcher
      - --tag=${_REPOSITORY}/launcher:${_RELEASE}
      - .
  - id: worker
    name: gcr.io/cloud-builders/docker
    args:
      - build
      - --file=infra/Dockerfile
      - --target=worker
      - --build-arg=MORE_VAES=${_MORE_VAES}
      - --secret=id=hub_token,src=/secrets/hub_token
      - --tag=${_REPOSITORY}/worker:${_RELEASE}
      - .
    volumes: [{name: secrets, path: /secrets}]
  - id: metadata
    name: ${_REPOSITORY}/launcher:${_RELEASE}
    entrypoint: sh
    args: [-c, python -m dctshield_pipeline.dataflow.template > metadata.json]
  # Pushed before the template exists, so that no template names a missing image.
  - id: push-launcher
    name: gcr.io/cloud-builders/docker
    args: [push, "${_REPOSITORY}/launcher:${_RELEASE}"]
  - id: push-worker
    name: gcr.io/cloud-builders/docker
    args: [push, "${_REPOSITORY}/worker:${_RELEASE}"]
  - id: template
    name: gcr.io/google.com/cloudsdktool/cloud-sdk:slim
    entrypoint: gcloud
    args:
      - dataflow
      - flex-template
      - build
      - ${_TEMPLATES}/${_RELEASE}.json
      - --image=${_REPOSITORY}/launcher:${_RELEASE}
      - --sdk-language=PYTHON
      - --metadata-file=metadata.json
substitutions:
  _MORE_VAES: ""
  _HUB_TOKEN: ""
options:
  env: [DOCKER_BUILDKIT=1]
  logging: CLOUD_LOGGING_ONLY
  machineType: E2_HIGHCPU_8
timeout: 3600s
