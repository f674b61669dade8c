# docker build -t kube-handover:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# Static, so that `install` can add it to any image, and with packed relocations, which take less memory.
# The flags reach only the last step, the link.
RUN cargo rustc --locked --release --package kube-handover-cli --bin kube-handover -- \
  -C target-feature=+crt-static -C link-arg=-zpack-relative-relocs

FROM scratch
COPY --from=build /src/target/release/kube-handover /kube-handover
USER 65532:65532
ENTRYPOINT ["/kube-handover"]
