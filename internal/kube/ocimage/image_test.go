package ocimage

import (
	"archive/tar"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
)

func sample(t *testing.T, content string) v1.Image {
	t.Helper()
	image, err := Build(Spec{
		Entrypoint: "/usr/bin/tool",
		Files:      Files{"/usr/bin/tool": {Content: []byte(content)}, "/usr/sbin/alias": {LinkTo: "../bin/tool"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	return image
}

func TestImageHoldsItsFilesLinksAndTheirFolders(t *testing.T) {
	flat := mutate.Extract(sample(t, "program"))
	defer flat.Close()
	got := map[string]string{}
	for archive := tar.NewReader(flat); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		content, readErr := io.ReadAll(archive)
		if err := errors.Join(err, readErr); err != nil {
			t.Fatal(err)
		}
		got[header.Name] = string(content) + header.Linkname
	}
	want := map[string]string{"usr": "", "usr/bin": "", "usr/sbin": "", "usr/bin/tool": "program", "usr/sbin/alias": "../bin/tool"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestDigestFollowsTheContentAlone(t *testing.T) {
	digest := func(content string) v1.Hash {
		hash, err := sample(t, content).Digest()
		if err != nil {
			t.Fatal(err)
		}
		return hash
	}
	first, again, other := digest("one"), digest("one"), digest("two")
	if first != again || first == other {
		t.Errorf("digests: %v, built again %v, of other content %v", first, again, other)
	}
}

func TestMissingEntrypointIsRefused(t *testing.T) {
	if _, err := Build(Spec{Entrypoint: "/absent"}); err == nil || !strings.Contains(err.Error(), "/absent") {
		t.Errorf("got %v", err)
	}
}

func TestLibrariesAreReadFromTheLoadersListing(t *testing.T) {
	got, err := librariesIn("/usr/sbin/tool:\n\tlinux-vdso.so.1 (0x1)\n\tlibc.so.6 => /lib/libc.so.6 (0x2)\n\t/lib64/ld.so.2 (0x3)\n")
	if diff := cmp.Diff([]string{"/lib/libc.so.6", "/lib64/ld.so.2"}, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
	if _, err := librariesIn("\tlibmnl.so.0 => not found\n"); err == nil || !strings.Contains(err.Error(), "libmnl.so.0") {
		t.Errorf("a missing library gave %v", err)
	}
}
