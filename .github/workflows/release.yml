# Pushing the tag vX.Y.Z publishes that version: binaries with their SBOMs, both images, and the chart.
# The repository variable REGISTRY_HOST names the container registry, which must take the workflow's token, as GitHub's does.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

env:
  REGISTRY_HOST: ${{ vars.REGISTRY_HOST }}

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      registry: ${{ steps.names.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - name: Check that the tag, the crate, the chart and the changelog agree
        id: names
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" Cargo.toml
          grep -Fx "version: $version" helm/Chart.yaml
          grep -Fx "appVersion: $version" helm/Chart.yaml
          grep -Fx "## $version" CHANGELOG.md
          echo "version=$version" >>"$GITHUB_OUTPUT"
          echo "registry=${REGISTRY_HOST:?set this repository variable}/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"
      - run: rustup update stable && rustup default stable
      - run: cargo test --locked
      - run: cargo package --locked

  binaries:
    needs: check
    strategy:
      matrix:
        include:
          # The oldest runners, so that the binaries need no newer C library than theirs.
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    env:
      NAME: holdpoint-${{ needs.check.outputs.version }}-${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - run: rustup update stable && rustup default stable
      - run: cargo build --locked --release
      - run: target/release/holdpoint demo
      - run: .github/archive target/release/holdpoint "dist/$NAME"
      - name: List what went into the binary
        run: |
          cargo install --locked cargo-cyclonedx@0.5.7
          cargo cyclonedx --format json
          mv holdpoint.cdx.json "dist/$NAME.cdx.json"
      - uses: actions/upload-artifact@v4
        with: { name: "${{ matrix.target }}", path: dist, if-no-files-found: error }

  images:
    needs: check
    permissions: { contents: read, packages: write }
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, arch: amd64 }
          - { runner: ubuntu-24.04-arm, arch: arm64 }
    runs-on: ${{ matrix.runner }}
    env:
      IMAGE: ${{ needs.check.outputs.registry }}/holdpoint
      TAG: ${{ needs.check.outputs.version }}-${{ matrix.arch }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - run: docker login "$REGISTRY_HOST" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - run: docker buildx create --use
      - name: Build and push, each with its SBOM
        run: |
          options=(--push --sbom=true --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY")
          docker buildx build "${options[@]}" --target gate --tag "$IMAGE:$TAG" .
          docker buildx build "${options[@]}" --target capture --tag "$IMAGE-capture:$TAG" .
      - run: docker run --rm "$IMAGE:$TAG" --version

  publish:
    needs: [check, binaries, images]
    permissions: { contents: write, packages: write, id-token: write, attestations: write }
    runs-on: ubuntu-24.04
    env:
      REGISTRY: ${{ needs.check.outputs.registry }}
      VERSION: ${{ needs.check.outputs.version }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/download-artifact@v5
        # The jobs' archives and SBOMs, side by side.
        with: { path: dist, merge-multiple: true }
      - name: Join the architectures of each image
        run: |
          docker login "$REGISTRY_HOST" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for image in "$REGISTRY"/holdpoint{,-capture}:"$VERSION"; do
            docker buildx imagetools create --tag "$image" "$image"-{amd64,arm64}
          done
      - name: Push the chart, pointed at those images
        run: |
          sed -i "s|^  repository: holdpoint$|  repository: $REGISTRY/holdpoint|" helm/values.yaml
          helm package helm --destination dist
          helm registry login "$REGISTRY_HOST" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/holdpoint-$VERSION.tgz" "oci://$REGISTRY/charts"
      - uses: actions/attest-build-provenance@v3
        with: { subject-path: dist/* }
      - name: Make the release
        run: |
          awk -v heading="## $VERSION" '/^## / { within = $0 == heading; next } within' CHANGELOG.md >notes.md
          cd dist
          sha256sum holdpoint-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file ../notes.md ./*
