// The broker provides these modules, so the bundler should not look for them.
export default { external: [/^verdict:/] };
