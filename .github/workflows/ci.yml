name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 20
          cache: npm
      - name: Install the tools that some tests need
        if: matrix.os == 'ubuntu-24.04'
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends g++-aarch64-linux-gnu qemu-user nginx prometheus
      - run: npm ci --ignore-scripts
      - run: npm run build
      - name: Check types and style
        if: matrix.os == 'ubuntu-24.04'
        run: npm run typecheck && npm run lint
      # The runner's virtual GPU is older than the kernels need, so Metal cannot run here. The build has compiled and
      # linked the Metal addon, and this step gives its shaders to Apple's compiler.
      - name: Compile the Metal shaders, without running them
        if: runner.os == 'macOS'
        run: |
          for kernels in -UPLAIN_KERNELS_ONLY -DPLAIN_KERNELS_ONLY; do
            xcrun -sdk macosx metal -std=metal3.0 -fno-fast-math "$kernels" \
              -c build/objects/metal/shaders.metal -o "$RUNNER_TEMP/shaders.air"
          done
      - name: Run doctor, and say which backends ran
        shell: bash
        run: |
          node bin/deltafin.js doctor | tee "$RUNNER_TEMP/doctor.txt"
          {
            echo 'Only the backends that gave their known answers here are tested by this job.'
            echo
            sed -n 's/^[a-z]* *backends */- /p' "$RUNNER_TEMP/doctor.txt"
          } >> "$GITHUB_STEP_SUMMARY"
      - run: npm test
        if: ${{ !cancelled() }}
      - run: npm run test:package
        if: matrix.os == 'ubuntu-24.04'
