# Two images: `gate`, the default, and `capture`, the init step that also needs `nft`. See docs/image.md.

# Both are Debian, and BASE_IMAGE is no older than BUILD_IMAGE, since the binary runs on its C library.
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
ARG PROFILE=release
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/src/target \
    cargo install --locked --path . --profile "$PROFILE" --root /out

FROM ${BASE_IMAGE} AS roots
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates nftables
COPY docker/assemble /
COPY --from=build /out/bin/holdpoint /out/
RUN /assemble /roots/gate /out/holdpoint && /assemble /roots/capture /out/holdpoint /usr/sbin/nft

FROM scratch AS capture
COPY --from=roots /roots/capture /
ENV PATH=/usr/local/bin
# A capability that a runtime adds takes effect for root only.
USER 0:0
ENTRYPOINT ["holdpoint"]
CMD ["capture"]

FROM scratch AS gate
COPY --from=roots /roots/gate /
ENV PATH=/usr/local/bin HOLDPOINT_CONFIG=/etc/holdpoint/holdpoint.yaml
USER 8470:8470
EXPOSE 8470 8471
ENTRYPOINT ["holdpoint"]
CMD ["serve"]
