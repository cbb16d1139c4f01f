# Build it from the repository's root.
FROM docker.io/library/golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/ ./services/cli/cmd/belay

FROM docker.io/library/alpine:3.22
RUN apk add --no-cache git
COPY --from=build /out/belay /usr/local/bin/
USER 10000:0
ENTRYPOINT ["belay"]
