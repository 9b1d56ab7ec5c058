package main

import (
	"errors"
	"path/filepath"

	"github.com/outrigger-mesh/outrigger/internal/kube/ocimage"
)

// addIptables copies this machine's iptables with both of its backends, since which one a node supports is only known there.
func addIptables(files ocimage.Files) error {
	var objects []string
	for _, pattern := range []string{"/usr/lib/*/xtables/*.so", "/usr/lib*/xtables/*.so"} {
		extensions, _ := filepath.Glob(pattern)
		objects = append(objects, extensions...)
	}
	if len(objects) == 0 {
		return errors.New("no iptables extensions under /usr/lib: install iptables, or build with the Dockerfile")
	}
	const nft, legacy = "/usr/sbin/xtables-nft-multi", "/usr/sbin/xtables-legacy-multi"
	for backend, program := range map[string]string{"": nft, "-nft": nft, "-legacy": legacy} {
		for _, family := range []string{"iptables", "ip6tables"} {
			for _, verb := range []string{"", "-save", "-restore"} {
				files["/usr/sbin/"+family+backend+verb] = ocimage.File{LinkTo: program}
			}
		}
	}
	// The legacy backend takes this lock, and does not make its folder.
	files["/run/xtables.lock"] = ocimage.File{}
	return files.CopyLinked(append(objects, nft, legacy)...)
}
