package folder

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// hasWriter reports whether some process has the file open for writing, which is when the kernel refuses a read
// lease (fcntl(2)). Only the file's owner and root may ask; for others the answer is no.
func hasWriter(handle *os.File) bool {
	_, err := unix.FcntlInt(handle.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(handle.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // Closing the file releases it too.
		return false
	}
	// Network file systems give the same error whenever they cannot tell.
	var mount unix.Statfs_t
	if !errors.Is(err, unix.EAGAIN) || unix.Fstatfs(int(handle.Fd()), &mount) != nil {
		return false
	}
	switch uint32(mount.Type) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC:
		return false
	}
	return true
}
