name: Build with CUDA

# Never on a pull request: the runner is ours, and would run a stranger's code.
on:
  workflow_dispatch:
    inputs:
      release:
        description: A release in patches/releases.toml
        default: 2.16.0
      cuda:
        description: The version of the CUDA toolkit
        default: 13.0.2
      arch:
        description: The architectures to compile for
        default: 8.0,9.0

permissions:
  contents: read

concurrency: gpu

jobs:
  build:
    # With Docker and NVIDIA's container toolkit. Some of upstream's tests need four GPUs.
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 1440
    env:
      RELEASE: ${{ inputs.release }}
      CUDA: ${{ inputs.cuda }}
      ARCH: ${{ inputs.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Make the image
        run: docker build --build-arg "CUDA=$CUDA" --file ci/Containerfile --tag torchquilt-gpu ci
      - name: Build, verify and run the suite
        run: |
          cache="$RUNNER_TOOL_CACHE/torchquilt"
          mkdir -p "$cache"
          docker run --rm --init --gpus all --shm-size 8g \
            --user "$(id -u):$(id -g)" --env HOME=/cache --env USER \
            --volume "$cache:/cache" --volume "$PWD:/src" \
            torchquilt-gpu "$RELEASE" --arch "$ARCH"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
          compression-level: 0
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: reports
          path: |
            dist/suite.xml
            pytorch-*/build/torchquilt/build.log
