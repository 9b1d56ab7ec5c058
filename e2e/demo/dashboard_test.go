package demo

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/outrigger-mesh/outrigger/e2e/harness"
)

func TestTheDemosDashboardFindsTheShopsFaults(t *testing.T) {
	cmd := allInstalled(t)
	cmd.Args = append(cmd.Args, "--dashboard", "--port=0", "--open=false")
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	harness.Must(t, err)
	harness.Must(t, cmd.Start())
	defer func() {
		syscall.Kill(-cmd.Process.Pid, syscall.SIGINT)
		cmd.Wait()
		harness.Eventually(t, nothingLeft)
	}()
	var url string
	for lines := bufio.NewScanner(out); url == "" && lines.Scan(); {
		url = regexp.MustCompile(`http://127\.0\.0\.1:\d+/`).FindString(lines.Text())
	}
	if url == "" {
		t.Fatal("the demo ended without a URL")
	}
	awaitReply := func(path string, phrases ...string) {
		harness.Eventually(t, func() error {
			reply, err := http.Get(url + path)
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			body, err := io.ReadAll(reply.Body)
			for _, phrase := range phrases {
				if !strings.Contains(string(body), phrase) {
					return fmt.Errorf("no %q in %s", phrase, body)
				}
			}
			return err
		})
	}
	awaitReply("map", "pod shop/fraud-0 fails", "shop/orders refuses 100% of the calls from shop/legacy-billing")
	awaitReply("pods/shop/fraud-0/status", `"name": "shop/fraud-0"`)
}
