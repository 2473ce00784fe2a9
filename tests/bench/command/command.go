// Package command is how the load generators start, and how they say what failed.
package command

import (
	"errors"
	"fmt"
	"os"
)

// Run calls the mode that the first argument names, with the other arguments. If there is no such
// mode or it fails, the process says why and exits.
func Run(usage string, modes map[string]func(args []string) error) {
	err := errors.New(usage)
	if len(os.Args) > 1 && modes[os.Args[1]] != nil {
		err = modes[os.Args[1]](os.Args[2:])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Blame names the part that an error came from, if there is one.
func Blame(part string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", part, err)
}
