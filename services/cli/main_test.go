package cli

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/belay-run/belay/internal/service"
	"github.com/belay-run/belay/services/execution"
)

func TestMain(m *testing.M) {
	if code, ok := execution.Reexec(); ok {
		os.Exit(code)
	}
	testscript.Main(m, map[string]func(){
		"belay":           func() { os.Exit(Main(os.Args[1:])) },
		"belay-execution": func() { os.Exit(service.Main("execution", execution.Run)) },
		"asker":           asker,
		"fetch":           fetch,
	})
}

// fetch URL prints what the sandbox's proxy answers. Without one, it connects to nothing.
func fetch() {
	proxy, err := url.Parse(os.Getenv("HTTP_PROXY"))
	if err != nil || proxy.Host == "" {
		log.Fatal("there is no proxy")
	}
	client := http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(proxy)}}
	response, err := client.Get(os.Args[1]) //nolint:noctx,gosec // It waits for a person, and the test names the URL.
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	fmt.Println(response.Status)
	_, _ = io.Copy(os.Stdout, response.Body)
}
