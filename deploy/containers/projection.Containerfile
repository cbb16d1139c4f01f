# Build it from the repository's root.
FROM docker.io/library/golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/ ./services/projection/cmd/belay-projection

FROM docker.io/library/alpine:3.22
# The folder is the group's, so that the image can run as any user.
RUN apk add --no-cache git && install -d -m 0770 /var/lib/belay
COPY --from=build /out/belay-projection /usr/local/bin/
USER 10000:0
ENTRYPOINT ["belay-projection"]
